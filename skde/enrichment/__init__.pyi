from .overlap import over_representation as over_representation
from .ranked import camera as camera
