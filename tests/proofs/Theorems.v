(** What is proved. Logic.v says what a formula means, Loss.v what it costs, and Steps.v is printed from the product.

    A trace has [n] steps. Every formula may have windows. *)

Require Import Negation Soundness Convergence Derivative Scan.
From Coquelicot Require Import Hierarchy Derive.
Local Open Scope R_scope.

Theorem negation_keeps_the_meaning n gaps f t :
  is_normal (normal_form true f) /\ (holds n gaps (normal_form true f) t <-> holds n gaps f t).
Proof. split; [apply normal_form_is_normal|apply normal_form_meaning]. Qed.

Theorem soundness n gaps f : (0 < n)%nat -> is_normal f -> untied n gaps f ->
  hard_loss n gaps f <= 0 <-> holds n gaps f 0.
Proof. apply hard_loss_is_sound. Qed.

(** [SignalLoss.holds] charges an atom 0 if it is true and 1 if not, so it needs no exception for ties. *)
Theorem verdict n gaps (is_true : relation -> nat -> nat -> bool) f : (0 < n)%nat -> is_normal f ->
  (forall r i t, is_true r i t = true <-> compares r (gaps i t)) ->
  reported (cost hard n (fun r i t => Finite (if is_true r i t then 0 else 1)) f 0) <= 0 <-> holds n gaps f 0.
Proof.
  intros Hn Hnormal Htrue. rewrite reported_is_met. apply cost_is_sound; auto.
  intros r i t _ _. rewrite <- Htrue. destruct is_true; cbn; split; easy || lra.
Qed.

Theorem smoothing_error γ n gaps f : 0 < γ -> (0 < n)%nat ->
  Rabs (smooth_loss γ n gaps f - hard_loss n gaps f) <= γ * ln (INR (4 * length (atoms f) * n ^ nesting f)).
Proof. apply losses_are_close. Qed.

Theorem soundness_in_the_limit n gaps f : (0 < n)%nat -> is_normal f -> untied n gaps f ->
  exists limit,
    filterlim (fun γ => smooth_loss γ n gaps f) (at_right 0) (locally limit) /\ (limit <= 0 <-> holds n gaps f 0).
Proof. intros. exists (hard_loss n gaps f). auto using smooth_loss_converges, soundness. Qed.

Theorem differentiation γ n gaps f i t : 0 < γ -> (0 < n)%nat ->
  is_derive (fun x => smooth_loss γ n (update gaps i t x) f) (gaps i t) (derivative γ n gaps f i t).
Proof. apply smooth_loss_derivative. Qed.

(** The operands' costs are finite. [later] need not be, since the scan starts from [terminal_cost]. *)
Theorem scanning N o arity b later : N = hard \/ (exists γ, 0 < γ /\ N = smooth γ) -> In (o, arity) scanned ->
  Forall (fun operands => length operands = arity) (steps_of b) ->
  apply (costs N) o (composed N o b) later = recursion N o (steps_of b) later.
Proof.
  intros HN ? ?. apply composed_is_recursion with arity; auto.
  destruct HN as [->|(γ & ? & ->)]; auto using hard_is_lawful, smooth_is_lawful.
Qed.

Definition theorems :=
  (negation_keeps_the_meaning, soundness, verdict, smoothing_error, soundness_in_the_limit, differentiation, scanning).
Print Assumptions theorems.
