"""How far a run has got: in its dataset, and in its private folder on the controller."""
