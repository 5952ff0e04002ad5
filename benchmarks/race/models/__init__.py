"""Models of other controllers' published policies. They are not the programs.

All contenders get the same simulator, seeds and workloads. The models see all work at once, and their reads
are never throttled. Against that, they get no add-ons, and one job to a VM gives their packing nothing to do.
The loop time of the cluster-autoscaler model, and the time for which it misses the pods of a VM that has
gone, are fitted to the real program.
"""
