"""The families of components. Each module of one lists its public names in its own ``__all__``.

``ranvier`` imports this when it is first asked for a name outside the core. A family may export
keywords and errors of its own, and must not import torch until it needs it.
"""

# ruff: noqa: F403
from ranvier.api.building import *
from ranvier.api.control import *
from ranvier.api.integration import *
from ranvier.api.learning import *
from ranvier.api.memory import *
from ranvier.api.scheduling import *
from ranvier.functions.calling import *
from ranvier.functions.combination import *
from ranvier.functions.diffusion import *
from ranvier.functions.distributions import *
from ranvier.functions.errors import *
from ranvier.functions.objective import *
from ranvier.functions.pooling import *
from ranvier.functions.selection import *
from ranvier.functions.transfer import *
from ranvier.functions.transform import *
from ranvier.graph.convolution import *
