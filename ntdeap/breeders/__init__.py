"""The built-in breeders, one a file. Each has founders, edits with their odds, a fit and a renewal."""

from ntdeap.breeders.by_value import ByValue
from ntdeap.breeders.controllers import Controllers
from ntdeap.breeders.laws import Laws
from ntdeap.breeders.networks import Networks
from ntdeap.breeders.papers import Papers

__all__ = ["ByValue", "Controllers", "Laws", "Networks", "Papers"]
