"""Translation of formulas to DFAs, and acceptance and reachability queries on the product of those DFAs."""
