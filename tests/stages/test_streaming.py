"""Maps beyond `explain.keep` are stored only where they pass the threshold."""

import numpy as np
import pandas as pd
import pytest

import hpcxai as hx

MORE = ("flow.snapshots=20", "explain.snapshots=5", "train.targets=[production]", "structures.classical=[q_events]")
KEY = ("gradient_shap", "production")


def test_streamed_structures_are_those_of_the_whole_maps(finished_channel, copy_of):
    study = copy_of(finished_channel)
    streaming = (*MORE, "explain.keep=2")
    hx.simulate(study, *MORE)
    kept = hx.explain(study, *streaming)[KEY]
    found = hx.find_structures(study, *streaming)[KEY]
    assert (len(kept), len(found.label_series)) == (2, 5)
    streamed = sorted((kept.folder / "stream").glob("0*.h5"))
    assert len(streamed) == 3
    assert max(path.stat().st_size for path in streamed) < 0.1 * kept.path(13).stat().st_size

    whole = hx.explain(study, *MORE, "explain.tag=whole")[KEY]
    norms = {index: np.linalg.norm(whole.read(index).astype(float), axis=0) for index in whole.indices}
    squares = np.mean([norms[index] ** 2 for index in kept.indices], axis=(0, 2, 3))
    limit = found.threshold * np.sqrt((squares + squares[::-1]) / 2)[:, None, None]
    volumes = np.broadcast_to(whole.grid.cell_volumes, whole.grid.shape)
    for index, norm in norms.items():
        labels = found.labels(index)
        np.testing.assert_array_equal(labels[1:-1] != 0, (norm > limit)[1:-1])
        first = found.table.query(f"snapshot == {index}").iloc[0]
        assert first["mean_attribution"] == pytest.approx(np.average(norm, weights=volumes * (labels == 1)), rel=1e-5)

    with pytest.raises(hx.UserError, match=r"stream: was made with structures\.scale"):
        hx.find_structures(study, *streaming, "structures.scale=global")
    report = hx.run(study, *streaming).parent
    assert pd.read_csv(report / "explanations.csv")["Snapshots"].tolist() == [5]
