FROM python:3.14-slim

WORKDIR /app
COPY pyproject.toml README.md LICENSE ./
COPY src src
# The plain install has no torch. The container serves runs, and computes none.
RUN pip install --no-cache-dir . && useradd --create-home connectome

USER connectome
EXPOSE 8000
HEALTHCHECK CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/health')"]
ENTRYPOINT ["connectome"]
CMD ["serve", "--host", "0.0.0.0"]
