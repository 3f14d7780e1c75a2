% Fetch a parcel from the store and bring it to the office, across a graph of rooms.

corridor(hall, lab; hall, kitchen; lab, store; kitchen, yard; yard, store; hall, office).
corridor(B, A) :- corridor(A, B).

% Effects.
at(B, I+1) :- occurs(go(B), I), I = 0..n-1.
holding(I+1) :- pick(I), I = 0..n-1.

% Inertia.
moves(I) :- occurs(go(_), I).
at(R, I+1) :- at(R, I), not moves(I), I = 0..n-1.
holding(I+1) :- holding(I), I = 0..n-1.

% Constraints. To keep the robot out of the lab, add `:- at(lab, I).`
:- occurs(go(B), I), at(A, I), not corridor(A, B).
:- pick(I), not at(store, I).
:- pick(I), holding(I).

at(hall, 0).

% The observation that names each state.
observation((R, parcel), I) :- at(R, I), holding(I).
observation(R, I) :- at(R, I), not holding(I).
