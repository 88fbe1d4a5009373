"""What the files and the study say together: the units, the interval and the axis directions."""

from dataclasses import dataclass
from typing import Any

from hpcxai.errors import UserError
from hpcxai.store.piv.field import PlaneField
from hpcxai.store.piv.settings import ImportSettings
from hpcxai.store.piv.units import METRES, SECONDS, canonical

QUESTIONS = {
    "streamwise": 'the direction of the flow in the files: "+x", "-x", "+y" or "-y"',
    "frame_interval": "seconds from one velocity field to the next, which is not the pulse separation",
    "number_step": "how much the file number rises in one frame_interval",
    "length_unit": 'the unit of x and y: "m", "cm", "mm", "um", "px", or "D" for nozzle diameters',
    "velocity_unit": 'the unit of u and v, such as "m/s", "mm/s" or "px/frame"',
    "pixel_size": "metres a pixel",
    "pulse_separation": "seconds between the two images of a pair",
    "vector_spacing": "metres between neighbouring vectors",
    "y_axis": 'whether y grows "up" or "down" in the picture',
    "v_axis": 'whether a positive v points "up" or "down" in the picture',
}


@dataclass(frozen=True)
class Facts:
    """What a series says about itself."""

    field: PlaneField
    interval: float | None
    step: int

    def stated(self) -> dict[str, Any]:
        """The import keys that the files answer."""
        length, velocity = canonical(self.field.length_unit), canonical(self.field.velocity_unit)
        if length not in (*METRES, "px"):  # the D of x/D is no day
            length = None
        if velocity in SECONDS:
            velocity = None
        if velocity and "/" not in velocity:  # a length as the unit of a vector: a displacement
            velocity += "/frame"
        values = {"length_unit": length, "velocity_unit": velocity, "frame_interval": self.interval}
        return {key: value for key, value in values.items() if value}

    def answers(self, given: dict[str, Any]) -> dict[str, Any]:
        """Each key that the result depends on, with the answer of the study or the files, or None."""
        known = given | self.stated()
        indexed = self.field.length_unit == "index"
        length, velocity = known.get("length_unit"), known.get("velocity_unit", "")
        # Positions in pixels follow no convention, unless the format has one.
        convention = None if length == "px" and self.field.y_axis == "up" else self.field.y_axis
        if convention:
            known = {"y_axis": convention, "v_axis": given.get("y_axis", convention)} | known
        skipped = {
            "number_step": self.step == 1,
            "length_unit": indexed,
            "vector_spacing": not indexed,
            "pixel_size": length != "px" and not velocity.startswith("px"),
            "pulse_separation": not velocity.endswith("/frame"),
        }
        return {key: known.get(key) for key in QUESTIONS if not skipped.get(key)}


def resolve(facts: Facts, settings: ImportSettings) -> dict[str, Any]:
    """Every answer that the result depends on. A missing or contradictory one is an error."""
    given = settings.model_dump(exclude_none=True)
    for key, stored in facts.stated().items():
        value = given.get(key, stored)
        if value != stored and not (key == "frame_interval" and abs(value / stored - 1) < 0.01):
            raise UserError(f"{settings.path}: import.{key} is {value}, but the files say {stored}. Remove that key.")
    unit = facts.field.length_unit
    if canonical(unit) and "length_unit" not in facts.stated() and settings.length_unit != "D":
        raise UserError(
            f"{settings.path}: x and y are in {unit}, which is no unit of length. If they are in nozzle diameters, "
            'set import.length_unit = "D"; else choose other columns with import.variables.'
        )
    answers = facts.answers(given)
    if missing := [f"\n  import.{key}: {QUESTIONS[key]}" for key, value in answers.items() if value is None]:
        raise UserError(f"{settings.path}: the files do not say, so the study must give{''.join(missing)}")
    return answers


def si_units(answers: dict[str, Any], diameter: float) -> tuple[float, float]:
    """The stored unit of length in metres, and that of velocity in m/s."""
    metres = METRES | {"px": answers.get("pixel_size", 0.0), "index": answers.get("vector_spacing", 0.0)}
    metres["D"] = diameter
    seconds = SECONDS | {"frame": answers.get("pulse_separation", 0.0)}
    distance, time = answers["velocity_unit"].split("/")
    return metres[answers.get("length_unit", "index")], metres[distance] / seconds[time]
