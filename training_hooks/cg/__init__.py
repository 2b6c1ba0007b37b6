"""`train_cg`: training a model of CG layers, and finding the invariances that its labels allow."""
