"""`artifacts/reproduce`: it runs the measurements and the gate, and presents what they found."""
