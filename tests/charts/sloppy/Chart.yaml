apiVersion: v2
name: sloppy
version: 1.0.0
