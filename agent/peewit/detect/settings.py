"""The settings that detection reads."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, IPvAnyNetwork

Port = Annotated[int, Field(ge=1, le=65535)]


class DetectionSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    home_networks: list[IPvAnyNetwork] = Field(
        default=[],
        description="Networks whose devices are learned. Empty means the private ranges and those seen on the link",
    )
    mqtt_ports: list[Port] = Field(default=[1883], description="TCP ports that carry MQTT in the clear")
    mqtt_largest_message: int = Field(
        default=2_000_000, ge=65_536, le=268_435_455, description="An MQTT message of more bytes than this is an attack"
    )
