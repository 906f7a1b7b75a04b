"""The public names of buffers and episodic memory."""

# ruff: noqa: F403
from ranvier.component.ragged import *
from ranvier.functions.memory.associative import *
from ranvier.functions.memory.buffer import *
from ranvier.functions.memory.content import *
from ranvier.functions.memory.dictionary import *
from ranvier.functions.memory.table import *
from ranvier.mechanisms.episodic import *
from ranvier.models.episodic import *
from ranvier.models.fields import *
