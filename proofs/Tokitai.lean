-- Users wait for this library to be replayed, and loading all of `Init` takes longer than checking
-- most of its files. So each file starts with `prelude` and imports only the parts that it uses.
prelude
import Tokitai.Sums
import Tokitai.Matmul
import Tokitai.Modular
import Tokitai.Flatten
import Tokitai.Rounding
import Tokitai.Softmax
import Tokitai.Residues
import Tokitai.Strassen
import Tokitai.Valuations
import Tokitai.Cochains
import Tokitai.Updates
import Tokitai.Gluing
