(** Laws of the definitions in Logic.v. *)

Require Export Logic.
From Coq Require Export Setoid.

(** * De Morgan's laws *)

Lemma not_exists (W P Q : nat -> Prop) :
  (forall u, P u <-> ~ Q u) -> (forall u, W u -> P u) <-> ~ exists u, W u /\ Q u.
Proof. intros H. setoid_rewrite H. firstorder. Qed.

Lemma not_forall (W P Q : nat -> Prop) :
  (forall u, P u <-> ~ Q u) -> (exists u, W u /\ P u) <-> ~ forall u, W u -> Q u.
Proof.
  intros H. setoid_rewrite H. split; [firstorder|].
  intros [u Hu]%not_all_ex_not. exists u. tauto.
Qed.

Lemma not_and P P' Q Q' : (P <-> ~ Q) -> (P' <-> ~ Q') -> P \/ P' <-> ~ (Q /\ Q').
Proof. tauto. Qed.

Lemma not_or P P' Q Q' : (P <-> ~ Q) -> (P' <-> ~ Q') -> P /\ P' <-> ~ (Q \/ Q').
Proof. tauto. Qed.

Ltac de_morgan :=
  repeat (apply not_exists || apply not_forall || apply not_and || apply not_or || intro); tauto.

(** * Every operator that looks further than one step is an Until or a Release over a set of steps *)

Definition until (W p q : nat -> Prop) t := exists u, (t <= u /\ W u) /\ q u /\ forall v, t <= v < u -> p v.
Definition release (W p q : nat -> Prop) t := forall u, t <= u /\ W u -> q u \/ exists v, t <= v < u /\ p v.

Lemma until_expands W p q t : until W p q t <-> W t /\ q t \/ p t /\ until W p q (S t).
Proof.
  split.
  - intros (u & [Hu Wu] & Hq & Hp). destruct (Nat.eq_dec u t) as [->|]; [tauto|right].
    split; [apply Hp; lia|]. exists u. repeat split; auto; [lia|]. intros. apply Hp. lia.
  - intros [[]|(Ht & u & [Hu Wu] & Hq & Hp)]; [exists t|exists u]; repeat split; auto; try lia.
    intros v Hv. destruct (Nat.eq_dec v t) as [->|]; [auto|apply Hp; lia].
Qed.

Lemma release_expands W p q t : release W p q t <-> (W t -> q t) /\ (p t \/ release W p q (S t)).
Proof.
  assert (dual : forall t, release W p q t <-> ~ until W (fun u => ~ p u) (fun u => ~ q u) t).
  { intros. unfold release, until. de_morgan. }
  rewrite !dual, (until_expands _ _ _ t). tauto.
Qed.

Lemma until_ends (W : nat -> Prop) p q t : (forall u, W u -> u < t) -> False <-> until W p q t.
Proof. intros H. split; [tauto|]. intros (u & [? ?%H] & _). lia. Qed.

Lemma release_ends (W : nat -> Prop) p q t : (forall u, W u -> u < t) -> True <-> release W p q t.
Proof. intros H. split; [|tauto]. intros _ u [? ?%H]. lia. Qed.

Lemma up_to_and_at (P : nat -> Prop) t u : t <= u ->
  ((forall v, t <= v <= u -> P v) <-> P u /\ forall v, t <= v < u -> P v) /\
  ((exists v, t <= v <= u /\ P v) <-> P u \/ exists v, t <= v < u /\ P v).
Proof.
  intros. split; split.
  - intros HP. split; intros; apply HP; lia.
  - intros [? HP] v ?. destruct (Nat.eq_dec v u) as [->|]; [auto|apply HP; lia].
  - intros (v & ? & ?). destruct (Nat.eq_dec v u) as [->|]; [auto|right; exists v; split; [lia|auto]].
  - intros [?|(v & ? & ?)]; [exists u|exists v]; (split; [lia|auto]).
Qed.

(** The meaning of [f] at step [t], as a property of the step that the recursion has reached. *)
Definition obligation n gaps f t : nat -> Prop :=
  let holds := holds n gaps in
  match f with
  | EVENTUALLY w p => until (within n w t) (fun _ => True) (holds p)
  | ALWAYS w p => release (within n w t) (fun _ => False) (holds p)
  | UNTIL w p q => until (within n w t) (holds p) (holds q)
  | RELEASE w p q => release (within n w t) (holds p) (holds q)
  | WEAK_UNTIL p q => release (within n None t) (holds q) (fun u => holds p u \/ holds q u)
  | STRONG_RELEASE p q => until (within n None t) (holds q) (fun u => holds p u /\ holds q u)
  | _ => holds f
  end.

Lemma holds_obligation n gaps f t : holds n gaps f t <-> obligation n gaps f t t.
Proof.
  assert (later : forall w u, t <= u /\ within n w t u <-> within n w t u) by (unfold within; tauto).
  destruct f; cbn; try reflexivity; unfold until, release; setoid_rewrite later; clear later; try reflexivity.
  - firstorder.
  - firstorder.
  - split; intros H u W; specialize (H u W); pose proof (up_to_and_at (holds n gaps f2) t u (proj1 (proj1 W))); tauto.
  - split; intros (u & W & H); exists u; pose proof (up_to_and_at (holds n gaps f2) t u (proj1 (proj1 W))); tauto.
Qed.
