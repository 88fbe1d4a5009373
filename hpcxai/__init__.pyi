# The public names. Editors and type checkers read this file, and __init__.py loads the names lazily from it.

from .errors import UserError as UserError
from .explain.captum_methods import captum_attribution as captum_attribution
from .explain.captum_methods import grad_cam as grad_cam
from .explain.engine import Attribution as Attribution
from .explain.gradient import gradient_shap as gradient_shap
from .explain.regions import kernel_shap as kernel_shap
from .explain.shapley import shapley_values as shapley_values
from .flow.budget import tke_budget as tke_budget
from .flow.fluctuations import Fluctuations as Fluctuations
from .flow.quantities import Quantity as Quantity
from .flow.quantities import register_quantity as register_quantity
from .flow.statistics import MeanFlow as MeanFlow
from .grid import Grid as Grid
from .learn.data import wrap_network as wrap_network
from .learn.predictor import Predictor as Predictor
from .learn.predictor import load_predictor as load_predictor
from .learn.unet import UNet as UNet
from .parallel.world import World as World
from .stages.api import all_structures as all_structures
from .stages.api import coincidence as coincidence
from .stages.api import explain as explain
from .stages.api import export as export
from .stages.api import find_structures as find_structures
from .stages.api import import_flow as import_flow
from .stages.api import open_run as open_run
from .stages.api import open_series as open_series
from .stages.api import run as run
from .stages.api import save_map as save_map
from .stages.api import simulate as simulate
from .stages.api import train as train
from .stages.api import validate as validate
from .stages.api import write_report as write_report
from .stages.run_folder import RunFolder as RunFolder
from .store.piv.field import PlaneField as PlaneField
from .store.piv.reader import read_field as read_field
from .store.series import Series as Series
from .structures.catalogue import Structures as Structures
from .structures.labelling import label as label
from .structures.percolation import Percolation as Percolation
from .structures.percolation import percolation as percolation
from .study import Study as Study

__version__: str
