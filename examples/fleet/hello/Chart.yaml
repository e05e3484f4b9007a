apiVersion: v2
name: hello
description: A small extension that knows which member it runs on
version: 1.0.0
