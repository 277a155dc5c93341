#!/usr/bin/env bash
# Remakes the manual's pictures with the product itself. card.png comes from the README's command,
# and psychometric.png and trials.png from the script in neuroscience.md.
set -euo pipefail
cd "$(dirname "$0")/.."
runs=$(mktemp -d)
sim() { python "sim_$1.py" "${@:2}" --dir "$runs" --no-show >/dev/null; }

sim swamptour gru Tmaze_both L && sim swamptour gru Tmaze_both A --episodes 1
cp "$runs/swamptour/Tmaze_both/gru/anime.gif" docs/pictures/tmaze.gif
sim gridworld q maze3x4 L
cp "$runs/gridworld/maze3x4/q/values.png" docs/pictures/values.png
sim swamptour q ruin_1swamp L && sim swamptour qnet ruin_1swamp L && sim swamptour q,qnet ruin_1swamp G
cp "$runs/swamptour/ruin_1swamp/q+qnet.png" docs/pictures/network.png
sim corridor qnet L8g23 L && sim corridor gru L8g23 L && sim corridor qnet,gru L8g23 G
cp "$runs/corridor/L8g23/qnet+gru.png" docs/pictures/memory.png
sim corridor gru L8g23 D && sim pomdp gru tiger L && sim pomdp gru tiger D
cp "$runs/corridor/L8g23/gru/machine.png" docs/pictures/corridor_machine.png
cp "$runs/pomdp/tiger/gru/machine.png" docs/pictures/tiger_machine.png
sim corridor gru L8g56 L && sim corridor gru L8g56 P
cp "$runs"/corridor/L8g56/gru/probe{,_inside}.png docs/pictures/
sim recall gru tmaze10 S --vary delay=10,50,100,250 --steps 60000
cp "$runs"/recall/sweeps/*/success.png docs/pictures/span.png
