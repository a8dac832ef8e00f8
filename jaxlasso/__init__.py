from jaxlasso.solves.lasso import *
from jaxlasso.solves.adaptive import *
from jaxlasso.solves.building_blocks import *
from jaxlasso.solvers.control import Status
