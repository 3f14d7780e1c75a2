% The bundled `doors` world, in the timed style of the Guided Dyna-Q paper.
%   clew solve doors --learner gdq --rules examples/doors-timed.lp
% clew supplies the start, the goal, the horizon n, and the choice of one action at each step.

% Effects.
pos(X, Y-1, I+1) :- north(I), pos(X, Y, I), I = 0..n-1.
pos(X, Y+1, I+1) :- south(I), pos(X, Y, I), I = 0..n-1.
pos(X+1, Y, I+1) :- east(I), pos(X, Y, I), I = 0..n-1.
pos(X-1, Y, I+1) :- west(I), pos(X, Y, I), I = 0..n-1.
door(N, I+1) :- open(I), pos(X, Y, I), doorway(N, X, Y, _), I = 0..n-1.

% Inertia: the position persists unless the agent moves, and a door stays open while the agent is beside it.
pos(X, Y, I+1) :- pos(X, Y, I), not -pos(X, Y, I+1), I = 0..n-1.
-pos(X, Y, I+1) :- pos(X, Y, I), pos(U, V, I+1), (U, V) != (X, Y), I = 0..n-1.
door(N, I+1) :- door(N, I), pos(X, Y, I+1), doorway(N, X, Y, _), I = 0..n-1.

% By default a wall is an obstacle, unless it is an open door.
obst(X, Y, D, I) :- wall(X, Y, D), not passable(X, Y, D, I), I = 0..n.
passable(X, Y, D, I) :- door(N, I), doorway(N, X, Y, D).

% Constraints.
:- north(I), pos(X, Y, I), obst(X, Y, no, I).
:- south(I), pos(X, Y, I), obst(X, Y, so, I).
:- east(I), pos(X, Y, I), obst(X, Y, ea, I).
:- west(I), pos(X, Y, I), obst(X, Y, we, I).
:- open(I), pos(X, Y, I), not doorway(_, X, Y, _).

% To keep plans out of the top of the middle room, add:
%   :- pos(3..5, 0..3, I).

% The building.
wall(0..8, 0, no). wall(0..8, 8, so). wall((0; 3; 6), 0..8, we). wall((2; 5; 8), 0..8, ea).
doorway(0, 2, 2, ea). doorway(1, 2, 6, ea). doorway(2, 5, 1, ea). doorway(3, 5, 4, ea). doorway(4, 5, 7, ea).
doorway(N, X+1, Y, we) :- doorway(N, X, Y, ea).
