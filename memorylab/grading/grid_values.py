"""An agent's Q-values for each cell of a small grid, beside the true ones."""

from typing import NamedTuple

import numpy as np

from core import Agent, Array, Picture, take
from memorylab.grading import solver, true_values
from memorylab.tasks.outside.published import Published
from memorylab.tasks.world_task import WorldTask

MOST_CELLS = 400
STEPS = {"up": (0, -1), "down": (0, 1), "left": (-1, 0), "right": (1, 0)}
Cell = tuple[int, int]  # (x, y)


class ValueMap(NamedTuple):
    """For each cell that the robot can stand on in one layout. The first is the start."""

    picture: Picture
    cells: list[Cell]
    steps: list[Cell]  # the direction of each action
    learned: Array  # [cells, A]
    true: Array

    def path(self, q: Array) -> list[Cell]:
        """Where greedy play on `learned` or `true` heads, if no move slips."""
        rows, path = {cell: row for row, cell in enumerate(self.cells)}, [self.cells[0]]
        while path[-1] in rows and np.ptp(values := q[rows[path[-1]]]):
            (x, y), (right, down) = path[-1], self.steps[values.argmax()]
            tiles, ahead = self.picture.tiles, (x + right, y + down)
            inside = 0 <= ahead[1] < len(tiles) and 0 <= ahead[0] < len(tiles[0])
            if ahead in path or not inside or tiles[ahead[1]][ahead[0]] == "#":
                break
            path.append(ahead)
        return path


def value_map(world: WorldTask, agent: Agent, steps: int) -> ValueMap | None:
    """For grids on which the robot moves up, down, left and right."""
    env = world.env
    named = env.actions == tuple(STEPS) or (isinstance(env, Published) and env.grid)
    if not named or not (graph := solver.graph_of(env)):
        return None
    layout = env.picture(take(graph.states, 0))
    tiles = layout.tiles
    if graph.size > 20_000 or len(tiles) * len(tiles[0]) > MOST_CELLS or not layout.robot:
        return None
    # The nodes that a robot can walk to from the first start share its layout.
    cells, todo = {layout.robot: 0}, [0]
    for node in todo:
        first, end = graph.first_edge[[node * graph.actions, (node + 1) * graph.actions]]
        for child in graph.child[first:end].tolist():
            if 0 <= child < graph.expanded:
                picture = env.picture(take(graph.states, child))
                if picture.robot and picture.robot not in cells:
                    cells[picture.robot] = child
                    todo.append(child)
    walks = [true_values.shortest_walk(graph, node) for node in cells.values()]
    table, directions = (
        true_values.compare(world, agent, steps, walks),
        [*map(STEPS.__getitem__, env.actions)],
    )
    return table and ValueMap(layout, list(cells), directions, table.learned, table.true)
