"""Corrected means and regression coefficients. These modules import the ``effects`` extra."""
