(** In terms of exp (x / γ), the smooth max is a sum. *)

Require Export Loss.
Local Open Scope R_scope.

Definition weight γ x := exp (x / γ).

Lemma weight_positive γ x : 0 < weight γ x.
Proof. apply exp_pos. Qed.

Ltac positive := repeat (apply Rplus_lt_0_compat || apply Rmult_lt_0_compat); apply weight_positive || lra.

Lemma weight_0 γ : weight γ 0 = 1.
Proof. unfold weight, Rdiv. now rewrite Rmult_0_l, exp_0. Qed.

Lemma weight_sum γ a b : weight γ (a + b) = weight γ a * weight γ b.
Proof. unfold weight. now rewrite Rdiv_plus_distr, exp_plus. Qed.

Lemma weight_opposite γ a : weight γ (- a) = / weight γ a.
Proof. unfold weight. now rewrite Ropp_div, exp_Ropp. Qed.

Lemma weight_max γ a b : 0 < γ -> weight γ (smooth_max γ a b) = weight γ a + weight γ b.
Proof.
  intros. rewrite <- (exp_ln (_ + _)) by positive. unfold weight, smooth_max. f_equal. field. lra.
Qed.

Lemma weight_le γ a b : 0 < γ -> a <= b <-> weight γ a <= weight γ b.
Proof.
  intros H%Rinv_0_lt_compat.
  assert (increasing : forall x y, x < y -> weight γ x < weight γ y) by (intros; apply exp_increasing; nra).
  destruct (Rtotal_order a b) as [L|[->|L]]; try pose proof (increasing _ _ L); lra.
Qed.

Lemma weight_injective γ a b : 0 < γ -> weight γ a = weight γ b -> a = b.
Proof. intros. apply Rle_antisym; apply (weight_le γ); lra. Qed.
