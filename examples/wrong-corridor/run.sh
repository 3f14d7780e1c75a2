#!/bin/sh
# The map shows a corridor between the two rooms, but it is blocked. All coordinates are metres.
set -e
clew solve "$(dirname "$0")/map.yaml" --cell 0.2 --radius 0.15 --start 0,4.9 --goal 8,4.9 \
    --block 3.9,4,4.2,6 --out corridor
clew export corridor/controller.json --to waypoints --out corridor/waypoints.csv
