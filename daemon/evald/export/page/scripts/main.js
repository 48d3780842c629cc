const content = JSON.parse(document.getElementById("content").textContent);
document.getElementById("report").textContent = JSON.stringify(content.monitors, null, 2);
