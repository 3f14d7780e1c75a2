#!/bin/sh
set -e
example_directory=$(dirname "$0")
clew solve "$example_directory/maze.txt" --moves turns --misread 0.01 --crash --max-steps 400 --out mouse "$@"
clew export mouse/controller.json --to c --prefix mouse --out mouse/mouse.h
cc -std=c99 -Wall -I mouse -o mouse/drive "$example_directory/drive.c"
mouse/drive 0.01 400 < "$example_directory/maze.txt"
