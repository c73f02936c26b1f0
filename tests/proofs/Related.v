(** A relation between two kinds of numbers that their operations keep holds between the costs of any formula.

    The relation is graded by how many numbers went into a cost, which is what bounds the error of smoothing. *)

Require Export Loss.

Definition terms n f := 4 * length (atoms f) * n ^ nesting f.

Lemma terms_monotone n f d : 0 < n -> nesting f <= d -> terms n f <= 4 * length (atoms f) * n ^ d.
Proof. intros. apply Nat.mul_le_mono_l, Nat.pow_le_mono_r; lia. Qed.

Section Related.
Context {X Y : Type} (M : numbers X) (N : numbers Y) (finite : nat -> X -> Y -> Prop).

Hypothesis finite_monotone : forall j k x y, finite j x y -> j <= k -> finite k x y.
Hypothesis finite_larger : forall j k a b c d, finite j a b -> finite k c d -> finite (j + k) (larger M a c) (larger N b d).
Hypothesis finite_opposite : forall k a b, finite k a b -> finite k (opposite M a) (opposite N b).
Hypothesis finite_nought : finite 1 (nought M) (nought N).

Inductive related k : extended X -> extended Y -> Prop :=
| both_true : related k MinusInfinity MinusInfinity
| both_false : related k Infinity Infinity
| both_finite x y : finite k x y -> related k (Finite x) (Finite y).

Lemma related_monotone j k a b : related j a b -> j <= k -> related k a b.
Proof. intros [] ?; constructor; eauto. Qed.

Lemma related_negate k a b : related k a b -> related k (negate M a) (negate N b).
Proof. intros []; constructor; auto. Qed.

Lemma related_maximum j k a b c d : related j a b -> related k c d -> related (j + k) (maximum M a c) (maximum N b d).
Proof. intros [] []; constructor; eauto using Nat.le_add_l, Nat.le_add_r. Qed.

Lemma related_minimum j k a b c d : related j a b -> related k c d -> related (j + k) (minimum M a c) (minimum N b d).
Proof. intros. apply related_negate, related_maximum; now apply related_negate. Qed.

(** Follows the printed definition, whatever it is, and leaves the comparison of the grades. *)
Ltac by_structure :=
  cbn [atom_cost step_cost pre_window_cost terminal_cost costs max_ min_ true_ false_ zero_ neg_];
  eapply related_monotone;
  [ repeat first [ apply related_minimum | apply related_maximum | apply related_negate
                 | apply (both_true 0) | apply (both_false 0) | apply both_finite | solve [eauto] ] | ].

Lemma related_over n o w xs ys k t :
  (forall j u a b, related j a b ->
     related (k + j) (step_cost (costs M) o (xs u) a) (step_cost (costs N) o (ys u) b)) ->
  (w <> None ->
   forall j u a b, related j a b ->
     related (k + j) (pre_window_cost (costs M) o (xs u) a) (pre_window_cost (costs N) o (ys u) b)) ->
  related (n * k) (over M n o w xs t) (over N n o w ys t).
Proof.
  intros Hstep Hwait.
  assert (Hrun : forall opens, opens = 0 \/ w <> None ->
    forall steps u, related (steps * k) (run M o xs opens steps u) (run N o ys opens steps u)).
  { induction steps; intros u; cbn [run Nat.mul]; [destruct o; constructor|].
    destruct (Nat.ltb_spec u opens); [apply Hwait|apply Hstep]; auto; intuition lia. }
  destruct w as [[a b]|]; (eapply related_monotone; [apply Hrun; now (left + right)|apply Nat.mul_le_mono_r; lia]).
Qed.

Lemma related_costs n xs ys f : 0 < n -> (forall i t, finite 1 (xs i t) (ys i t)) ->
  related (terms n f) (cost_of_trace M n xs f) (cost_of_trace N n ys f).
Proof.
  intros Hn Hgaps. unfold cost_of_trace. generalize 0.
  induction f; intros t; cbn [cost]; try constructor.
  { destruct r; by_structure; cbn; lia. }
  3-4: destruct (S t <? n); [apply IHf|constructor].
  1-2: by_structure.
  3-8: eapply related_monotone;
    [ apply related_over with (k := terms n f) || apply related_over with (k := terms n f1 + terms n f2);
      [|intros Hwindow; try congruence]; intros; by_structure; lia | ].
  all: try pose proof (terms_monotone n f1 _ Hn (Nat.le_max_l _ (nesting f2)));
    try pose proof (terms_monotone n f2 _ Hn (Nat.le_max_r (nesting f1) _));
    unfold terms in *; cbn [atoms nesting Nat.pow]; rewrite ?app_length; nia.
Qed.

End Related.
