"""The steps that Towline has built in, and their parts: patches, transforms, checks and so on."""
