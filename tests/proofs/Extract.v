(** The proved functions as OCaml, with doubles in place of the reals. *)

Require Import Loss.
From Coq Require Import ExtrOcamlBasic ExtrOcamlNatInt ExtrOcamlZInt.

Extract Constant R => "float".
Extract Constant R0 => "0.".
Extract Constant R1 => "1.".
Extract Constant Rplus => "( +. )".
Extract Constant Rmult => "( *. )".
Extract Constant Ropp => "( ~-. )".
Extract Constant Rinv => "fun x -> 1. /. x".
Extract Inlined Constant IZR => "float_of_int".
Extract Inlined Constant Rmax => "Float.max".
Extract Inlined Constant exp => "Float.exp".
Extract Inlined Constant ln => "Float.log".

(* How Coq builds the reals comes along with their module, and is never run. *)
Extract Constant Rabst => "fun _ -> assert false".
Extract Constant Rrepr => "fun _ -> assert false".

Extraction "proved.ml" normal_form hard_loss smooth_loss derivative.
