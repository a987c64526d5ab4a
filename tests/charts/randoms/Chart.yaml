apiVersion: v2
name: randoms
version: 1.0.0
