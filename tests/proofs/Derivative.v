(** The recursion over pairs of a cost and a slope gives the derivative of the smooth loss. *)

Require Export Related.
From Coquelicot Require Import Coquelicot.
Local Open Scope R_scope.

(** Smooth costs as functions of one real. *)
Definition varying γ : numbers (R -> R) := {|
  larger f g x := smooth_max γ (f x) (g x);
  opposite f x := - f x;
  Loss.sum f g x := f x + g x;
  nought _ := 0;
|}.

Lemma smooth_max_derivative γ (f g : R -> R) x f' g' : 0 < γ -> is_derive f x f' -> is_derive g x g' ->
  is_derive (larger (varying γ) f g) x (snd (larger (sloped γ) (f x, f') (g x, g'))).
Proof.
  intros Hγ Hf Hg. cbn. unfold smooth_max, Rdiv.
  pose proof (exp_pos (f x * / γ)). pose proof (exp_pos (g x * / γ)).
  auto_derive.
  - repeat split; try (eexists; eassumption). lra.
  - rewrite (is_derive_unique (fun x : R => f x) _ _ Hf), (is_derive_unique (fun x : R => g x) _ _ Hg). field. lra.
Qed.

Lemma smooth_loss_derivative γ n gaps f i t : 0 < γ -> (0 < n)%nat ->
  is_derive (fun x => smooth_loss γ n (update gaps i t x) f) (gaps i t) (derivative γ n gaps f i t).
Proof.
  intros Hγ Hn. set (moving := cost_of_trace (varying γ) n (fun j u x => update gaps i t x j u) f).
  assert (values : forall x,
    related (fun _ h y => h x = y) (terms n f) moving (cost_of_trace (smooth γ) n (update gaps i t x) f)).
  { intros x. apply related_costs; cbn; intros; subst; auto. }
  unfold derivative. set (pairs := cost_of_trace (sloped γ) _ _ _).
  assert (slopes :
    related (fun _ (h : R -> R) y => h (gaps i t) = fst y /\ is_derive h (gaps i t) (snd y)) (terms n f) moving pairs).
  { apply related_costs; auto.
    - intros _ _ g [] h [] [Hg ?] [Hh ?]. cbn [fst snd] in *. subst. auto using smooth_max_derivative.
    - intros _ g [] [Hg ?]. cbn in *. subst. split; auto. now apply (is_derive_opp g).
    - cbn. split; auto. now auto_derive.
    - intros j u. unfold update. cbn [fst snd].
      destruct (Nat.eqb_spec j i), (Nat.eqb_spec u t); subst; cbn; split; auto; auto_derive; auto. }
  apply is_derive_ext with
    (fun x => match moving with MinusInfinity => 0 | Loss.Finite h => h x | Infinity => 1 end).
  - intros x. unfold smooth_loss. now destruct (values x).
  - destruct slopes as [| |h [] []]; auto; now auto_derive.
Qed.
