(** The loss and its derivative, as recursions over the printed steps. These are what torch is compared with. *)

Require Export Steps.

(** * Costs *)

Inductive extended (X : Type) := MinusInfinity | Finite (x : X) | Infinity.
Arguments MinusInfinity {X}. Arguments Finite {X}. Arguments Infinity {X}.

(** A kind of finite cost. *)
Record numbers (X : Type) := { larger : X -> X -> X; opposite : X -> X; sum : X -> X -> X; nought : X }.
Arguments larger {X}. Arguments opposite {X}. Arguments sum {X}. Arguments nought {X}.

Section Cost.
Context {X : Type} (N : numbers X).

Definition negate a :=
  match a with MinusInfinity => Infinity | Finite x => Finite (opposite N x) | Infinity => MinusInfinity end.

Definition maximum a b :=
  match a, b with
  | Finite x, Finite y => Finite (larger N x y)
  | MinusInfinity, c | c, MinusInfinity => c
  | _, _ => Infinity
  end.

Definition minimum a b := negate (maximum (negate a) (negate b)).

Definition add a b := match a, b with Finite x, Finite y => Finite (sum N x y) | Finite _, c | c, _ => c end.

Definition costs := Build_algebra _ maximum minimum MinusInfinity Infinity (Finite (nought N)) negate add.

(** An operator's cost at step [t], if it has [steps] steps left and its window opens at step [opens]. *)
Fixpoint run o (operands : nat -> list (extended X)) opens steps t :=
  match steps with
  | 0 => terminal_cost costs o
  | S steps =>
    (if t <? opens then pre_window_cost else step_cost) costs o (operands t) (run o operands opens steps (S t))
  end.

Definition over n o (w : window) operands t :=
  match w with
  | Some (a, b) => run o operands (t + a) (min (S b) (n - t)) t
  | None => run o operands 0 (n - t) t
  end.

Fixpoint cost n (atom : relation -> nat -> nat -> extended X) f t :=
  let cost := cost n atom in
  let next o p := step_cost costs o [cost p t] (if S t <? n then cost p (S t) else terminal_cost costs o) in
  let unary o w p := over n o w (fun u => [cost p u]) t in
  let binary o w p q := over n o w (fun u => [cost p u; cost q u]) t in
  let unread := zero_ costs in
  match f with
  | ATOM r i => atom r i t
  | TRUE => step_cost costs Op.TRUE [] unread
  | FALSE => step_cost costs Op.FALSE [] unread
  | AND p q => step_cost costs Op.AND [cost p t; cost q t] unread
  | OR p q => step_cost costs Op.OR [cost p t; cost q t] unread
  | NEXT p => next Op.NEXT p
  | WEAK_NEXT p => next Op.WEAK_NEXT p
  | EVENTUALLY w p => unary Op.EVENTUALLY w p
  | ALWAYS w p => unary Op.ALWAYS w p
  | UNTIL w p q => binary Op.UNTIL w p q
  | RELEASE w p q => binary Op.RELEASE w p q
  | WEAK_UNTIL p q => binary Op.WEAK_UNTIL None p q
  | STRONG_RELEASE p q => binary Op.STRONG_RELEASE None p q
  | LAST | NOT _ | IMPLIES _ _ | IFF _ _ => Infinity (* not in the normal form *)
  end.

Definition cost_of_trace n (gaps : nat -> nat -> X) f :=
  cost n (fun r i t => atom_cost costs r (Finite (gaps i t))) f 0.

End Cost.

Local Open Scope R_scope.

(** * The loss *)

Definition smooth_max γ a b := γ * ln (exp (a / γ) + exp (b / γ)).

Definition hard := Build_numbers R Rmax Ropp Rplus 0.
Definition smooth γ := Build_numbers R (smooth_max γ) Ropp Rplus 0.

Definition reported c := match c with MinusInfinity => 0 | Finite x => x | Infinity => 1 end.

Definition hard_loss n gaps f := reported (cost_of_trace hard n gaps f).
Definition smooth_loss γ n gaps f := reported (cost_of_trace (smooth γ) n gaps f).

(** * Its derivative *)

(** Pairs of a smooth cost and its slope. *)
Definition sloped γ := {|
  larger '(a, a') '(b, b') :=
    let share x := exp (x / γ) / (exp (a / γ) + exp (b / γ)) in (smooth_max γ a b, share a * a' + share b * b');
  opposite '(a, a') := (- a, - a');
  sum '(a, a') '(b, b') := (a + b, a' + b');
  nought := (0, 0);
|}.

(** The trace in which gap [i] is [x] at step [t]. *)
Definition update (gaps : trace) i t x : trace := fun j u => if ((j =? i) && (u =? t))%bool%nat then x else gaps j u.

(** The derivative of the smooth loss in gap [i] at step [t]. *)
Definition derivative γ n (gaps : trace) f i t :=
  match cost_of_trace (sloped γ) n (fun j u => (gaps j u, update (fun _ _ => 0) i t 1 j u)) f with
  | Finite (_, slope) => slope
  | _ => 0
  end.
