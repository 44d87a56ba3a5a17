"""Finds floods, scans, guessing and web probing: computes the model's features of each flow record, and scores them."""

from collections.abc import Iterable
from typing import Any

from peewit.addresses import Host
from peewit.columns import Column
from peewit.detect.base import Detector
from peewit.detect.classifier import Classifier
from peewit.detect.detection import Detection
from peewit.detect.model import Model
from peewit.detect.mqtt.senders import MqttSenders
from peewit.detect.settings import DetectionSettings
from peewit.detect.usual import UsualValues
from peewit.devices.inventory import Inventory
from peewit.features.extractor import FeatureExtractor
from peewit.flows.window import Window


class FlowScorer:
    """The model, and the state around it, for one source of flow records."""

    def __init__(self) -> None:
        self.features, self._mqtt = FeatureExtractor([]), MqttSenders()
        self.tables = self.features.tables

    def configure(self, model: Model) -> None:
        self._classifier, self.features.names = Classifier(model), model.columns

    def detect(self, window: Window, values: Column, inventory: Inventory) -> Iterable[Detection]:
        """`values` are the features of the window's records."""
        self._mqtt.update(window)
        return filter(self._mqtt.complete, self._classifier.judge(window, values, inventory))

    def pass_time(self, through: int, inventory: Inventory, is_last: bool) -> Iterable[Detection]:
        return filter(self._mqtt.complete, self._classifier.pass_time(through, inventory, is_last))


class FlowModelDetector(Detector):
    name = "model"

    def __init__(self) -> None:
        self._scorer, self._usual = FlowScorer(), UsualValues()
        self.tables = self._scorer.tables

    def configure(self, model: Model, settings: DetectionSettings) -> None:
        self._metadata = model.metadata
        self._scorer.configure(model)

    def detect(self, window: Window, inventory: Inventory) -> Iterable[Detection]:
        # Lazily, so that the features do not take up memory while the other detectors work.
        values = self._scorer.features.update(window.flows)
        self._usual.note(window.flows, inventory, self._scorer.features.names, values)
        yield from self._scorer.detect(window, values, inventory)

    def pass_time(self, through: int, inventory: Inventory, is_last: bool = False) -> Iterable[Detection]:
        return self._scorer.pass_time(through, inventory, is_last)

    def end_period(self, second: int, inventory: Inventory) -> Iterable[Detection]:
        self._usual.end_period(second, inventory)
        return ()

    def usual(self, inventory: Inventory, host: Host | None, feature: str, second: int) -> float | None:
        """For the host's device, or else for the traffic that the model was trained on."""
        device = host and inventory.device_of(host, second)
        learned = self._usual.get(device.id, feature) if device else None
        return self._metadata.usual.get(feature) if learned is None else learned

    def state(self) -> Any:
        return self._usual.state()

    def restore(self, state: Any) -> None:
        self._usual.restore(state)
