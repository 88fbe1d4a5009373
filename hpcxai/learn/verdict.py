"""Whether a network's skill is worth explaining. Kept apart from torch, for the report and the status."""

Skill = dict[str, dict[str, float]]
"""{measure: {forecast: value}}"""


def shortcomings(target: str, skill: Skill) -> str | None:
    errors = skill["relative_l2"]
    better = [
        f"{name} ({error:.3f})" for name, error in errors.items() if name != "network" and not errors["network"] < error
    ]
    if not better:
        return None
    return (
        f"The network for {target} (relative L2 error {errors['network']:.3f}) does not beat the baseline "
        f"{' or '.join(better)}, so its explanations say little about the "
        "flow. Use a new folder with more snapshots, epochs or width."
    )
