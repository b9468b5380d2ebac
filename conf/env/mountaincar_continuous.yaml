id: MountainCarContinuous-v0
vectorization: compiled
