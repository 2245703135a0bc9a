from iree_graft._measure.timing import in_turns as in_turns
