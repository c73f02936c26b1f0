(** The smooth loss is close to the hard one, and tends to it. *)

Require Export Related Smooth.
From Coquelicot Require Import Coquelicot.
Local Open Scope R_scope.

(** [a] and [b] differ by at most γ ln k. *)
Definition close γ k a b := weight γ a <= INR k * weight γ b /\ weight γ b <= INR k * weight γ a.

Lemma close_distance γ k a b : 0 < γ -> close γ k a b -> Rabs (a - b) <= γ * ln (INR k).
Proof.
  intros Hγ [Hab Hba]. pose proof (weight_positive γ a). pose proof (weight_positive γ b).
  assert (Hk : weight γ (γ * ln (INR k)) = INR k).
  { rewrite <- (exp_ln (INR k)) at 2 by nra. unfold weight. f_equal. field. lra. }
  rewrite <- Hk, <- weight_sum, <- weight_le in Hab, Hba by auto. apply Rabs_le. lra.
Qed.

Lemma costs_are_close γ n gaps f : 0 < γ -> (0 < n)%nat ->
  related (close γ) (terms n f) (cost_of_trace (smooth γ) n gaps f) (cost_of_trace hard n gaps f).
Proof.
  intros Hγ Hn. apply related_costs; auto; unfold close; cbn [smooth hard larger opposite nought].
  - intros j k a b [] ?%le_INR. pose proof (weight_positive γ a). pose proof (weight_positive γ b). nra.
  - intros j k a b c d [] []. rewrite weight_max, plus_INR by auto.
    pose proof (pos_INR j). pose proof (pos_INR k). pose proof (weight_positive γ a). pose proof (weight_positive γ c).
    apply Rmax_case_strong; intros ?%(weight_le γ); auto; split; nra.
  - intros k a b []. rewrite !weight_opposite. pose proof (weight_positive γ a). pose proof (weight_positive γ b).
    split; apply Rmult_le_reg_r with (weight γ a * weight γ b); try positive; field_simplify; lra.
  - cbn. lra.
  - cbn. intros. lra.
Qed.

Lemma ln_of_count k : 0 <= ln (INR k).
Proof.
  destruct k.
  - unfold ln. cbn. destruct Rlt_dec; [exfalso|]; lra.
  - rewrite <- ln_1. apply ln_le; [lra|]. apply (le_INR 1). lia.
Qed.

Lemma losses_are_close γ n gaps f : 0 < γ -> (0 < n)%nat ->
  Rabs (smooth_loss γ n gaps f - hard_loss n gaps f) <= γ * ln (INR (terms n f)).
Proof.
  intros Hγ Hn. unfold smooth_loss, hard_loss. pose proof (ln_of_count (terms n f)).
  destruct (costs_are_close γ n gaps f Hγ Hn); cbn [reported]; auto using close_distance; apply Rabs_le; nra.
Qed.

Lemma smooth_loss_converges n gaps f : (0 < n)%nat ->
  filterlim (fun γ => smooth_loss γ n gaps f) (at_right 0) (locally (hard_loss n gaps f)).
Proof.
  intros Hn. apply filterlim_locally. intros [ε Hε]. pose proof (ln_of_count (terms n f)) as Hc.
  assert (Hδ : 0 < ε / (ln (INR (terms n f)) + 1)) by (apply Rdiv_lt_0_compat; lra).
  exists (mkposreal _ Hδ). intros γ Hnear Hγ.
  change (Rabs (γ - 0) < ε / (ln (INR (terms n f)) + 1)) in Hnear.
  rewrite Rabs_pos_eq, <- Rlt_div_r in Hnear by lra.
  eapply Rle_lt_trans; [apply losses_are_close; auto|]. cbn [pos]. nra.
Qed.
