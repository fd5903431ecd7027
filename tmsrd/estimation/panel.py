"""The estimators that are available, and how one is asked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor

from tmsrd.errors import TmsrdError
from tmsrd.estimation.device import Runtime
from tmsrd.estimation.edtmsr.estimator import EdtmsrEstimator
from tmsrd.estimation.evidence import Evidence
from tmsrd.estimation.fit import residuals
from tmsrd.estimation.history import History
from tmsrd.estimation.model_file import Model, Weights, load_model
from tmsrd.estimation.plus.estimator import PRETRAINED, PlusEstimator
from tmsrd.estimation.query import Estimator, Memory, Prediction, Query
from tmsrd.estimation.simple import gravity, shares
from tmsrd.network import Network

UNFITTED_LINKS = 0.05  # a larger share of the link loads left over means that the routing is not as configured


def available_weights(model: Model | None) -> dict[str, Weights]:
    """The bundled weights, and over them the model's."""
    return {**load_model(PRETRAINED).weights, **(model.weights if model else {})}


def build_estimators(
    use: str, weights: Mapping[str, Weights], network: Network, runtime: Runtime
) -> dict[str, Estimator]:
    """The one named by `use`, or under `auto` all that can run, in order of preference."""
    if use == "none":
        raise TmsrdError("estimator.use is none, so this config estimates nothing. Set it to auto.")
    estimators: dict[str, Estimator] = {}
    if use in ("auto", "edtmsr-plus"):
        estimators["edtmsr-plus"] = PlusEstimator(weights["edtmsr-plus"], runtime)
    if use == "edtmsr" and "edtmsr" not in weights:
        raise TmsrdError("edtmsr needs a model trained on this network. Make one with `tmsrd train`.")
    if use == "edtmsr" or (use == "auto" and "edtmsr" in weights and EdtmsrEstimator.fits(weights["edtmsr"], network)):
        estimators["edtmsr"] = EdtmsrEstimator(weights["edtmsr"], network, runtime)
    return estimators | {name: run for name, run in (("shares", shares), ("gravity", gravity)) if use in ("auto", name)}


@dataclass(frozen=True)
class Answer:
    """An estimator's answer for a run of intervals."""

    batch: Sequence[Evidence]
    query: Query
    prediction: Prediction
    residual: Tensor  # [B]
    links_ignored: bool


def answer(
    estimator: Estimator, history: History, batch: Sequence[Evidence], memory: Memory | None = None
) -> list[Answer]:
    """Estimate a batch. It comes back in several runs where some intervals' link readings can't be fitted."""

    def ask(batch: Sequence[Evidence], ignore_links: bool) -> tuple[Answer, Tensor]:
        query = history.query([each.without_links() for each in batch] if ignore_links else batch, memory)
        prediction = estimator(query)
        residual, on_links = residuals(prediction.x, query.seen)
        return Answer(batch, query, prediction, residual, ignore_links), on_links

    first = batch[0]
    if not first.has_links or not (first.families or first.has_pairs):  # links that are all there is must serve
        return [ask(batch, False)[0]]
    if not history.routing_holds:
        return [ask(batch, True)[0]]
    result, on_links = ask(batch, False)
    if (on_links <= UNFITTED_LINKS).all():
        return [result]
    if len(batch) == 1:
        return [ask(batch, True)[0]]
    return [run for evidence in batch for run in answer(estimator, history, [evidence], memory)]
