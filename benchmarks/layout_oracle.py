"""The layout solver against integer programming: `python benchmarks/layout_oracle.py [GRAPHS]`.

Each seeded random graph is solved, run against its source, and its Transposes and the elements that they move
are compared with the optimum of the tests' oracle.
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support import layout_oracle, optimized


def main() -> int:
    count = int(sys.argv[1]) if sys.argv[1:] else 5000
    misses = before = after = 0
    for seed in range(count):
        graph = layout_oracle.random_graph(seed)
        source = layout_oracle.to_model(graph)
        found = layout_oracle.measured(optimized(source, only=("solve_layouts",)))
        before += layout_oracle.measured(source)[0]
        after += found[0]
        if found != (best := layout_oracle.best(graph)):
            misses += 1
            print(f"seed {seed}: (Transposes, elements) are {found}, and could be {best}", flush=True)
    print(
        f"{count - misses} of {count} optimal, all with the same outputs; {before} Transposes became {after}"
    )
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main())
