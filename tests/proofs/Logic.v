(** What a formula over signals means: LTLf with windows, by quantifiers. Nothing here comes from the product. *)

From Coq Require Export Reals List Lia Lra Classical.
Export ListNotations.

Inductive relation := LE | LT | GE | GT | EQ | NE.

(** The first and the last step of a window, counted from now. *)
Definition window := option (nat * nat).

Inductive formula :=
| ATOM (r : relation) (gap : nat)
| TRUE | FALSE | LAST
| NOT (p : formula)
| AND (p q : formula) | OR (p q : formula) | IMPLIES (p q : formula) | IFF (p q : formula)
| NEXT (p : formula) | WEAK_NEXT (p : formula)
| EVENTUALLY (w : window) (p : formula) | ALWAYS (w : window) (p : formula)
| UNTIL (w : window) (p q : formula) | RELEASE (w : window) (p q : formula)
| WEAK_UNTIL (p q : formula) | STRONG_RELEASE (p q : formula).

(** A gap is a comparison's left side minus its right. [gaps i t] is gap number [i] at step [t]. *)
Definition trace := nat -> nat -> R.

Definition compares (r : relation) (gap : R) : Prop :=
  match r with
  | LE => gap <= 0 | LT => gap < 0 | GE => gap >= 0 | GT => gap > 0 | EQ => gap = 0 | NE => gap <> 0
  end%R.

(** Step [u] of a trace of [n] steps lies in the window, as seen from step [t]. *)
Definition within (n : nat) (w : window) (t u : nat) : Prop :=
  t <= u < n /\ match w with Some (a, b) => t + a <= u <= t + b | None => True end.

Fixpoint holds (n : nat) (gaps : trace) (f : formula) (t : nat) : Prop :=
  let holds := holds n gaps in
  let within w := within n w t in
  match f with
  | ATOM r i => compares r (gaps i t)
  | TRUE => True
  | FALSE => False
  | LAST => ~ S t < n
  | NOT p => ~ holds p t
  | AND p q => holds p t /\ holds q t
  | OR p q => holds p t \/ holds q t
  | IMPLIES p q => holds p t -> holds q t
  | IFF p q => holds p t <-> holds q t
  | NEXT p => S t < n /\ holds p (S t)
  | WEAK_NEXT p => S t < n -> holds p (S t)
  | EVENTUALLY w p => exists u, within w u /\ holds p u
  | ALWAYS w p => forall u, within w u -> holds p u
  | UNTIL w p q => exists u, within w u /\ holds q u /\ forall v, t <= v < u -> holds p v
  | RELEASE w p q => forall u, within w u -> holds q u \/ exists v, t <= v < u /\ holds p v
  | WEAK_UNTIL p q => forall u, within None u -> holds p u \/ exists v, t <= v <= u /\ holds q v
  | STRONG_RELEASE p q => exists u, within None u /\ holds p u /\ forall v, t <= v <= u -> holds q v
  end.

Fixpoint is_normal (f : formula) : Prop :=
  match f with
  | ATOM _ _ | TRUE | FALSE => True
  | LAST | NOT _ | IMPLIES _ _ | IFF _ _ => False
  | NEXT p | WEAK_NEXT p | EVENTUALLY _ p | ALWAYS _ p => is_normal p
  | AND p q | OR p q | UNTIL _ p q | RELEASE _ p q | WEAK_UNTIL p q | STRONG_RELEASE p q => is_normal p /\ is_normal q
  end.

Fixpoint atoms (f : formula) : list (relation * nat) :=
  match f with
  | ATOM r i => [(r, i)]
  | TRUE | FALSE | LAST => []
  | NOT p | NEXT p | WEAK_NEXT p | EVENTUALLY _ p | ALWAYS _ p => atoms p
  | AND p q | OR p q | IMPLIES p q | IFF p q
  | UNTIL _ p q | RELEASE _ p q | WEAK_UNTIL p q | STRONG_RELEASE p q => atoms p ++ atoms q
  end.

(** How deeply F, G, U, R, W and M are nested. *)
Fixpoint nesting (f : formula) : nat :=
  match f with
  | ATOM _ _ | TRUE | FALSE | LAST => 0
  | NOT p | NEXT p | WEAK_NEXT p => nesting p
  | AND p q | OR p q | IMPLIES p q | IFF p q => max (nesting p) (nesting q)
  | EVENTUALLY _ p | ALWAYS _ p => S (nesting p)
  | UNTIL _ p q | RELEASE _ p q | WEAK_UNTIL p q | STRONG_RELEASE p q => S (max (nesting p) (nesting q))
  end.

(** No strict comparison of the formula has a gap of exactly 0. *)
Definition untied (n : nat) (gaps : trace) (f : formula) : Prop :=
  forall r i t, In (r, i) (atoms f) -> t < n -> In r [LT; GT; NE] -> gaps i t <> 0%R.
