"""Data sets, the papers' architectures and experiments, run folders and sweeps."""

lazy from eoc.experiments.data import DATASETS as DATASETS
lazy from eoc.experiments.data import DataSet as DataSet
lazy from eoc.experiments.data import load_dataset as load_dataset
lazy from eoc.experiments.networks import ARCHITECTURES as ARCHITECTURES
lazy from eoc.experiments.papers import EXPERIMENTS as EXPERIMENTS
lazy from eoc.experiments.reproduction import reproduce as reproduce
lazy from eoc.experiments.runs.execution import Resources as Resources
lazy from eoc.experiments.runs.reading import Run as Run
lazy from eoc.experiments.runs.reading import read_run as read_run
lazy from eoc.experiments.sweeps import sweep as sweep
