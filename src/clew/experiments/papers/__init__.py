"""The experiments of the DRGA and Guided Dyna-Q papers, and statistical tests of their claims."""
