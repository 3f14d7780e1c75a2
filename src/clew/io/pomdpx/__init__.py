"""The POMDPX format of APPL and SARSOP: a factored POMDP in XML."""
