"""The two scalar examples of Straka 2008, as Monte Carlo experiments on `ParticleFilter`."""
