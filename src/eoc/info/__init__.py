"""Mutual information in bits, and how far to trust it."""

from eoc.info.estimator import Estimator as Estimator
from eoc.info.estimators.binning import Binning as Binning
from eoc.info.estimators.edge import EDGE as EDGE
from eoc.info.estimators.kde import KDE as KDE
from eoc.info.estimators.ksg import KSG as KSG
from eoc.info.estimators.matrix_renyi import MatrixRenyi as MatrixRenyi
from eoc.info.estimators.noisy_channel import NoisyChannel as NoisyChannel
from eoc.info.estimators.plain_edge import PlainEDGE as PlainEDGE
from eoc.info.estimators.probe import Probe as Probe
from eoc.info.measure import layer_information as layer_information
from eoc.info.measure import mutual_information as mutual_information
from eoc.info.result import Information as Information
from eoc.info.result import LayerInformation as LayerInformation
lazy from eoc.info.one_unit import one_unit_information as one_unit_information
lazy from eoc.info.plane import InformationPlane as InformationPlane
lazy from eoc.info.plane import information_plane as information_plane
lazy from eoc.info.plane import plot_planes as plot_planes
lazy from eoc.info.replica_method import replica as replica
