"""The untrusted half: it proposes rewrites, stages and kernels, and the checker decides."""
