"""The few image operations that every action is made of. A kernel knows no factors."""
