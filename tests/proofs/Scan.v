(** Composing the scan's maps, in any bracketing, gives the recursion. *)

Require Export Smooth.

Inductive bracketing := Single (operands : list R) | Join (earlier later : bracketing).

Fixpoint steps_of b := match b with Single operands => [operands] | Join x y => steps_of x ++ steps_of y end.

Fixpoint composed N o b :=
  match b with
  | Single operands => step_map (costs N) o (map Finite operands)
  | Join x y => compose (costs N) o (composed N o x) (composed N o y)
  end.

Definition recursion N o (steps : list (list R)) later :=
  fold_right (fun operands => step_cost (costs N) o (map Finite operands)) later steps.

(** The scanned operators, and how many operands they take. *)
Definition scanned :=
  [(Op.EVENTUALLY, 1); (Op.ALWAYS, 1); (Op.UNTIL, 2); (Op.WEAK_UNTIL, 2); (Op.RELEASE, 2); (Op.STRONG_RELEASE, 2)].

Definition finite_step_map arity (l : list (extended R)) :=
  exists a b c, l = map Finite (if arity =? 1 then [a] else [a; b; c]).

Definition is_lawful N := forall o arity later, In (o, arity) scanned ->
  (forall operands, length operands = arity ->
     apply (costs N) o (step_map (costs N) o (map Finite operands)) later =
     step_cost (costs N) o (map Finite operands) later) /\
  (forall outer inner, finite_step_map arity outer -> finite_step_map arity inner ->
     apply (costs N) o (compose (costs N) o outer inner) later = apply (costs N) o outer (apply (costs N) o inner later)).

Ltac each_scanned H := repeat (destruct H as [H|H]; [injection H as <- <-|]); [..|destruct H].
Ltac each_operand operands := destruct operands as [|? [|? [|]]]; try discriminate.

Lemma composed_is_finite N o arity b : In (o, arity) scanned ->
  Forall (fun operands => length operands = arity) (steps_of b) -> finite_step_map arity (composed N o b).
Proof.
  intros Ho. induction b as [operands|x IHx y IHy]; cbn [steps_of composed].
  - intros H%Forall_inv. each_scanned Ho; each_operand operands; unshelve (do 3 eexists; reflexivity); exact 0%R.
  - intros [(? & ? & ? & ->)%IHx (? & ? & ? & ->)%IHy]%Forall_app. clear IHx IHy.
    each_scanned Ho; unshelve (do 3 eexists; reflexivity); exact 0%R.
Qed.

Lemma composed_is_recursion N o arity b : is_lawful N -> In (o, arity) scanned ->
  Forall (fun operands => length operands = arity) (steps_of b) ->
  forall later, apply (costs N) o (composed N o b) later = recursion N o (steps_of b) later.
Proof.
  intros laws Ho. induction b as [operands|x IHx y IHy]; cbn [steps_of composed].
  - intros H%Forall_inv later. now apply (laws o arity later Ho).
  - intros [Hx Hy]%Forall_app later.
    rewrite (proj2 (laws o arity later Ho)), IHx, IHy by auto using composed_is_finite.
    symmetry. apply fold_right_app.
Qed.

(** Leaves one equation between reals for each law, operator and kind of [later]. *)
Ltac equations :=
  intros o arity later Ho; each_scanned Ho;
  (split; [intros operands ?; each_operand operands|intros ? ? (? & ? & ? & ->) (? & ? & ? & ->)]);
  destruct later; try reflexivity; cbn; apply f_equal.

Lemma smooth_is_lawful γ : (0 < γ)%R -> is_lawful (smooth γ).
Proof.
  intros Hγ. equations; apply (weight_injective γ _ _ Hγ);
    repeat rewrite ?(weight_max _ _ _ Hγ), ?weight_sum, ?weight_opposite, ?weight_0;
    field; repeat split; apply Rgt_not_eq, Rlt_gt; positive.
Qed.

(** Splits on an innermost max. *)
Ltac split_max :=
  match goal with |- context [Rmax ?a ?b] =>
    lazymatch constr:((a, b)) with context [Rmax] => fail | _ => idtac end;
    first [ rewrite (Rmax_left a b) by lra | rewrite (Rmax_right a b) by lra
          | destruct (Rle_dec b a); [rewrite (Rmax_left a b) by lra|rewrite (Rmax_right a b) by lra] ]
  end.

Lemma hard_is_lawful : is_lawful hard.
Proof. equations; repeat split_max; lra. Qed.
