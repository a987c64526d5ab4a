apiVersion: v2
name: cache
description: A Redis cache
version: 0.1.0
