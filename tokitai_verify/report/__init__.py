"""One HTML page for a plan, an equivalence or the gate, from the objects that were checked."""
