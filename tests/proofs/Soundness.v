(** The hard cost is at most 0 exactly when the formula holds. *)

Require Export Loss.
Require Import Quantifiers.

(** * Induction over the steps of one operator *)

Lemma run_induction {X} (N : numbers X) o operands opens (I : nat -> extended X -> Prop) steps : forall t,
  I (t + steps) (terminal_cost (costs N) o) ->
  (forall u later, t <= u < t + steps -> I (S u) later ->
     I u ((if u <? opens then pre_window_cost else step_cost) (costs N) o (operands u) later)) ->
  I t (run N o operands opens steps t).
Proof.
  induction steps; intros t Hend Hstep; cbn [run].
  - now rewrite Nat.add_0_r in Hend.
  - apply Hstep; [lia|]. apply IHsteps; [now rewrite Nat.add_succ_comm|]. intros. apply Hstep; [lia|auto].
Qed.

Lemma over_induction {X} (N : numbers X) n o w operands t (I : nat -> extended X -> Prop) :
  (forall u, (forall v, within n w t v -> v < u) -> I u (terminal_cost (costs N) o)) ->
  (forall u later, u < n -> within n w t u -> I (S u) later -> I u (step_cost (costs N) o (operands u) later)) ->
  (w <> None ->
   forall u later, u < n -> ~ within n w t u -> I (S u) later ->
     I u (pre_window_cost (costs N) o (operands u) later)) ->
  I t (over N n o w operands t).
Proof.
  unfold within. intros Hend Hstep Hwait.
  destruct w as [[a b]|]; cbn [over]; apply run_induction; try (apply Hend; lia); intros u later Hu Hlater.
  - destruct (Nat.ltb_spec u (t + a)); [apply Hwait|apply Hstep]; auto; easy || lia.
  - apply Hstep; auto; lia.
Qed.

(** * Hard costs *)

Definition is_met c := match c with MinusInfinity => True | Finite x => (x <= 0)%R | Infinity => False end.

Ltac hard_cases := unfold Rmax; repeat destruct Rle_dec; lra.

Lemma maximum_is_met a b : is_met (maximum hard a b) <-> is_met a /\ is_met b.
Proof. destruct a, b; cbn; tauto || hard_cases. Qed.

Lemma minimum_is_met a b : is_met (minimum hard a b) <-> is_met a \/ is_met b.
Proof. destruct a, b; cbn; tauto || hard_cases. Qed.

Lemma reported_is_met c : (reported c <= 0)%R <-> is_met c.
Proof. destruct c; cbn; lra. Qed.

Ltac one_step := cbn -[maximum minimum]; repeat rewrite ?maximum_is_met, ?minimum_is_met.

Lemma cost_is_sound n gaps atom f : is_normal f ->
  (forall r i t, In (r, i) (atoms f) -> t < n -> is_met (atom r i t) <-> compares r (gaps i t)) ->
  forall t, t < n -> is_met (cost hard n atom f t) <-> holds n gaps f t.
Proof.
  induction f; cbn [is_normal atoms]; intros Hnormal Hatom t Ht; try easy.
  { apply Hatom; cbn; auto. }
  all: repeat match goal with IH : is_normal _ -> _ |- _ =>
    specialize (IH ltac:(tauto) ltac:(intros; apply Hatom; auto with datatypes)) end; clear Hnormal Hatom.
  1-2: one_step; rewrite IHf1, IHf2 by auto; tauto.
  1-2: cbn -[Nat.ltb]; destruct (Nat.ltb_spec (S t) n); [rewrite IHf by auto; tauto|cbn; split; intros; lia].
  all: rewrite holds_obligation;
    match goal with |- _ <-> obligation _ _ ?f _ _ =>
      apply (over_induction hard) with (I := fun u c => is_met c <-> obligation n gaps f t u) end;
    [intros u; apply until_ends || apply release_ends| |intros Hwindow; try congruence];
    intros u later Hu Hwithin; one_step; intros ->;
    rewrite ?IHf, ?IHf1, ?IHf2, ?(until_expands _ _ _ u), ?(release_expands _ _ _ u) by auto; tauto.
Qed.

Lemma hard_loss_is_sound n gaps f : 0 < n -> is_normal f -> untied n gaps f ->
  (hard_loss n gaps f <= 0)%R <-> holds n gaps f 0.
Proof.
  intros Hn Hnormal Huntied. unfold hard_loss. rewrite reported_is_met. apply cost_is_sound; auto.
  intros r i t Hin Ht. specialize (Huntied r i t Hin Ht).
  destruct r; try specialize (Huntied ltac:(cbn; tauto)); one_step; cbn; lra.
Qed.
