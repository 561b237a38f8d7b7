"""Find the one sensor in a network that was mounted askew, and plot it.

Each sensor reads the same vector, with noise, in a frame of its own. Two neighbours can compare
only its shadow on a plane that they share. That is a sheaf, whose global sections are the readings
that agree.

The graph is of the characters who meet in Les Misérables, from D. E. Knuth, The Stanford GraphBase
(1993), as NetworkX ships it. The sensors and their readings are made up.

    python examples/sensors/find.py [PICTURE]       needs the extra [graphs]
"""

import sys
from typing import NamedTuple

import networkx as nx
import numpy as np
from matplotlib.figure import Figure
from scipy.spatial.transform import Rotation

import tokitai_verify as tv

FIELD, NOISE, ASKEW = np.array([0.6, 0.0, 0.8]), 0.02, np.radians(15)


class Network(NamedTuple):
    graph: nx.Graph
    sheaf: tv.Sheaf
    readings: np.ndarray
    faulty: str


def measured(seed: int) -> Network:
    graph, random = nx.les_miserables_graph(), np.random.default_rng(seed)

    def turn() -> np.ndarray:
        return Rotation.from_quat(random.normal(size=4)).as_matrix()

    frames = {sensor: turn() for sensor in graph}
    for (one, other), edge in graph.edges.items():
        plane = turn()[:2]
        edge["maps"] = {one: plane @ frames[one].T, other: plane @ frames[other].T}
    sheaf = tv.Sheaf.from_networkx(graph, tv.f64)

    faulty = str(random.choice([sensor for sensor, degree in graph.degree if degree > 2]))
    frames[faulty] = frames[faulty] @ Rotation.from_rotvec([0, ASKEW, 0]).as_matrix()
    readings = {sensor: frames[sensor] @ FIELD + random.normal(0, NOISE, 3) for sensor in graph}
    return Network(graph, sheaf, sheaf.cochain(readings), faulty)


def blame(network: Network) -> dict[str, float]:
    """How hard its neighbours pull on each sensor, in units of what noise alone would do."""
    sheaf, laplacian = network.sheaf, network.sheaf.laplacian()
    pulls = sheaf.values(laplacian @ network.readings)
    rows = sheaf.values(laplacian.to_dense() * NOISE)
    return {
        sensor: float(np.linalg.norm(np.linalg.lstsq(rows[sensor], pull, rcond=1e-9)[0]))
        for sensor, pull in pulls.items()
    }


def suspect(scores: dict[str, float]) -> str:
    return max(scores, key=scores.get)


def plot(network: Network, scores: dict[str, float]) -> Figure:
    graph, sheaf, found = network.graph, network.sheaf, suspect(scores)
    figure = Figure((11, 5.5), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=(2.2, 1))
    figure.suptitle(f"One sensor of {len(graph)} is {np.degrees(ASKEW):.0f}° askew: {found}")

    places = nx.kamada_kawai_layout(graph, weight=None)
    gaps = sheaf.values(sheaf.coboundary(network.readings), 1)
    widths = [0.3 + 30 * gap @ gap for gap in gaps.values()]
    nx.draw_networkx_edges(graph, places, ax=left, width=widths, edge_color="0.55")
    colours = {"node_color": [*scores.values()], "cmap": "YlOrRd", "edgecolors": "0.2", "vmin": 0}
    dots = nx.draw_networkx_nodes(graph, places, ax=left, node_size=90, **colours)
    arrow = {"arrowstyle": "->", "shrinkB": 6}
    left.annotate(found, places[found], (0.1, 0.93), textcoords="axes fraction", arrowprops=arrow)
    left.set_title("Edges are as thick as their ends disagree", fontsize=10)
    left.set_axis_off()

    worst = sorted(scores, key=scores.get)[-10:]
    right.barh(worst, [scores[s] for s in worst], color=dots.to_rgba([scores[s] for s in worst]))
    right.set_title("The ten most blamed", fontsize=10)
    right.set_xlabel("pull, in deviations of the noise")
    return figure


def main(picture: str = "sensors.png") -> None:
    network = measured(seed=0)
    scores = blame(network)
    print(f"{network.sheaf} has {network.sheaf.sections().shape[1]} independent global sections")
    print(f"planted: {network.faulty}; found: {suspect(scores)}; see {picture}")
    plot(network, scores).savefig(picture, dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:])
