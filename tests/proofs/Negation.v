(** Pushing negation down to the atoms keeps a formula's meaning. *)

Require Export Steps.
Require Import Quantifiers.

Lemma normal_form_is_normal f : forall positive, is_normal (normal_form positive f).
Proof. induction f; intros []; cbn; auto. Qed.

Lemma normal_form_meaning n gaps f :
  (forall t, holds n gaps (normal_form true f) t <-> holds n gaps f t) /\
  (forall t, holds n gaps (normal_form false f) t <-> ~ holds n gaps f t).
Proof.
  induction f; repeat match goal with H : _ /\ _ |- _ => destruct H end; split; intros t; cbn;
    repeat match goal with H : forall t, _ <-> _ |- _ => try setoid_rewrite H; clear H end;
    try solve [tauto | de_morgan].
  destruct r; cbn; lra.
Qed.
