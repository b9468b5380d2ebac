id: MountainCar-v0
vectorization: compiled
